// Megabytes of debug data, and one function.
#define TEN(make, n) make(n##0) make(n##1) make(n##2) make(n##3) make(n##4) make(n##5) make(n##6) make(n##7) make(n##8) make(n##9)
#define TENS(make, n) make(n##0) make(n##1) make(n##2) make(n##3) make(n##4) make(n##5) make(n##6) make(n##7) make(n##8) make(n##9)
#define HUNDREDS(make, n) make(n##0) make(n##1) make(n##2) make(n##3) make(n##4) make(n##5) make(n##6) make(n##7) make(n##8) make(n##9)
#define THOUSANDS(make, n) make(n##0) make(n##1) make(n##2) make(n##3) make(n##4) make(n##5) make(n##6) make(n##7) make(n##8) make(n##9)
#define TYPE(n) struct type##n { int a, b, c, d, e, f, g, h, i, j, k, l, m, o, p, q, r, s, t, u; };
#define TEN_TYPES(n) TEN(TYPE, n)
#define HUNDRED_TYPES(n) TENS(TEN_TYPES, n)
#define THOUSAND_TYPES(n) HUNDREDS(HUNDRED_TYPES, n)

// A linter would take minutes to find that no member is used.
#ifndef LINT
THOUSANDS(THOUSAND_TYPES, _)
#endif

__attribute__((used)) static int unused(void) { return 0; }
