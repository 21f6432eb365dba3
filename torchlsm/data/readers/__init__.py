"""From files and tables to networks. The model imports nothing from here."""
