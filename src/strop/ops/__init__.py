"""One declaration for each operator, by family: attributes, shape rule, NumPy meaning, formula and cost."""
