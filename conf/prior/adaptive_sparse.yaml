name: adaptive_sparse
