data {
  int n_y;
  array[n_y] real x;
  vector[n_y] y;
}
parameters {
  real<lower=0> rho, alpha, sigma;
}
model {
  rho ~ gamma(25, 4);
  alpha ~ normal(0, 2);
  sigma ~ std_normal();
  matrix[n_y, n_y] K = add_diag(gp_exp_quad_cov(x, alpha, rho), sigma);
  y ~ multi_normal_cholesky(zeros_vector(n_y), cholesky_decompose(K));
}
