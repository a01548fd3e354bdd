"""The result of `strop profile`: how it is computed and stored, and its tables, advice, page and trace."""
