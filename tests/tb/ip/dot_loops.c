// Calls the model for each output of one D = A x B^T + C, which is too slow from Python. TOP is the block's name.
#define JOINED(top, name) top##_##name
#define PREFIXED(top, name) JOINED(top, name)

// `how` holds the first seven arguments of a dot product. Each output gets its own status.
void PREFIXED(TOP, matrix)(
    const int *how, int rows, int cols, int k, int nibbles, int scales, const uint32_t *a, const uint32_t *metadata,
    const uint32_t *b, const uint32_t *scales_a, const uint32_t *scales_b, const uint32_t *c, uint32_t *d, int *statuses) {
  for (int n = 0; n < rows * cols; n++) {
    const int row = n / cols, col = n % cols;
    const uint32_t *left = scales ? scales_a + row * scales : 0, *right = scales ? scales_b + col * scales : 0;
    if (nibbles)
      statuses[n] = PREFIXED(TOP, sparse_dot)(how[0], how[1], how[2], how[3], how[4], how[5], how[6], k, a + row * k,
                                              metadata + row * nibbles, b + col * 2 * k, left, right, c[n], d + n);
    else
      statuses[n] = PREFIXED(TOP, dot)(how[0], how[1], how[2], how[3], how[4], how[5], how[6], k, a + row * k,
                                       b + col * k, left, right, c[n], d + n);
  }
}
