"""Customer 360's reports: files, a workbook, a summary and explanations."""
