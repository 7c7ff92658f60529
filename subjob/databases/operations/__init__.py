"""Base classes for the operations of the Writer, a copy and change data capture. Engines override them."""
