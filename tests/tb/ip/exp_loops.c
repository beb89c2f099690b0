// Calls the model for each of many codes, which is too slow from Python. TOP is the block's name.
#define JOINED(top, name) top##_##name
#define PREFIXED(top, name) JOINED(top, name)

// With no coefficients it takes the build's own. It stops at the first error.
int PREFIXED(TOP, exp2_all)(const uint32_t *coefficients, int format, int count, const uint32_t *x, uint32_t *y) {
  int status = 0;
  for (int n = 0; n < count && !status; n++)
    status = coefficients ? PREFIXED(TOP, exp2_with_table)(coefficients, format, x[n], y + n)
                          : PREFIXED(TOP, exp2)(format, x[n], y + n);
  return status;
}
