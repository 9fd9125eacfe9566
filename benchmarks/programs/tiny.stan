parameters {
  real mu;
}
model {
  mu ~ std_normal();
}
