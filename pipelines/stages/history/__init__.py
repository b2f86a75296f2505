"""The stages that give each row the values of its windows, at a cost of rows + events."""
