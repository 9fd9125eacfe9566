data {
  int n_y;
  row_vector[n_y] y;
}
parameters {
  simplex[2] theta1, theta2;
  positive_ordered[2] mu;
}
model {
  mu ~ normal([3, 10], 1);
  matrix[2, n_y] emission = -0.5 * square(append_row(y - mu[1], y - mu[2]));
  target += hmm_marginal(emission, append_row(theta1', theta2'), [0.5, 0.5]');
}
