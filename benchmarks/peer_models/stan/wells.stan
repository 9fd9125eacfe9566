data {
  int n_y;
  matrix[n_y, 3] X;
  array[n_y] int y;
}
parameters {
  real alpha;
  vector[3] beta;
}
model {
  y ~ bernoulli_logit_glm(X, alpha, beta);
}
