"""Views: functions from one listing to another. They read no values and know no format."""
