"""L2-regularised logistic regression with spline terms and pairwise interactions (a GA²M).

`fitting` is the entry point. `term_selection` searches for spline terms and pairwise interactions, `regularization`
chooses C, `solvers` fits the coefficients, and `model` holds the result. A term is one column of the design matrix in
the textbook sense. The matrix is stored transposed, with shape (n_terms, n_rows).
"""
