name: laplace
