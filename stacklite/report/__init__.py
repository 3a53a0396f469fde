"""Reading a stack: tables, plots and HTML. Nothing is imported here, so that `html` stays light."""
