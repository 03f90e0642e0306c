name: tanh
