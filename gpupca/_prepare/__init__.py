"""What is done to the rows before they are solved. `prepare.py` lists the steps."""
