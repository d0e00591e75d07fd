"""Steps that turn a column of text into ids."""
