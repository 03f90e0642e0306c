name: collapsed
