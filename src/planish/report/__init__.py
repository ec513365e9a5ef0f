"""What people see of a model or a build: `report.html`, Graphviz files, and readable numbers."""
