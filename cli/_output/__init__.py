"""What the commands print with: lines, JSON, tables, figures, trees and progress bars."""
