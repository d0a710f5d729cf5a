"""The convert operation and the formats that it writes."""
