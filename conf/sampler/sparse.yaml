name: sparse
