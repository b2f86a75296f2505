"""Excel workbooks, through openpyxl: unlike faster readers, it tells each cell's number format."""
