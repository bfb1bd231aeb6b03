// The loops of polybench.py at the LARGE sizes, for C++ compilers: a peer, and the reference.

#define FOR(i, first, last) for (int i = (first); i < (last); ++i)
#define VECTOR(name) double* __restrict name
#define MATRIX(name, columns) double(*__restrict name)[columns]
#define CUBE(name, rows, columns) double(*__restrict name)[rows][columns]

constexpr double kAlpha = 1.5, kBeta = 1.2;

extern "C" {

void gemm(MATRIX(C, 1100), MATRIX(A, 1200), MATRIX(B, 1100)) {
  FOR(i, 0, 1000) {
    FOR(j, 0, 1100) C[i][j] *= kBeta;
    FOR(k, 0, 1200) FOR(j, 0, 1100) C[i][j] += kAlpha * A[i][k] * B[k][j];
  }
}

void two_mm(MATRIX(A, 1100), MATRIX(B, 900), MATRIX(C, 1200), MATRIX(D, 1200)) {
  static double AB[800][900];
  FOR(i, 0, 800) FOR(j, 0, 900) {
    AB[i][j] = 0;
    FOR(k, 0, 1100) AB[i][j] += kAlpha * A[i][k] * B[k][j];
  }
  FOR(i, 0, 800) FOR(j, 0, 1200) {
    D[i][j] *= kBeta;
    FOR(k, 0, 900) D[i][j] += AB[i][k] * C[k][j];
  }
}

#define MULTIPLY(X, Y, Z, rows, columns, depth)      \
  FOR(i, 0, rows) FOR(j, 0, columns) {               \
    Z[i][j] = 0;                                     \
    FOR(k, 0, depth) Z[i][j] += X[i][k] * Y[k][j];   \
  }

void three_mm(MATRIX(A, 1000), MATRIX(B, 900), MATRIX(C, 1200), MATRIX(D, 1100), MATRIX(G, 1100)) {
  static double E[800][900], F[900][1100];
  MULTIPLY(A, B, E, 800, 900, 1000)
  MULTIPLY(C, D, F, 900, 1100, 1200)
  MULTIPLY(E, F, G, 800, 1100, 900)
}

void syrk(MATRIX(C, 1200), MATRIX(A, 1000)) {
  FOR(i, 0, 1200) {
    FOR(j, 0, i + 1) C[i][j] *= kBeta;
    FOR(k, 0, 1000) FOR(j, 0, i + 1) C[i][j] += kAlpha * A[i][k] * A[j][k];
  }
}

void syr2k(MATRIX(C, 1200), MATRIX(A, 1000), MATRIX(B, 1000)) {
  FOR(i, 0, 1200) {
    FOR(j, 0, i + 1) C[i][j] *= kBeta;
    FOR(k, 0, 1000) FOR(j, 0, i + 1) {
      C[i][j] += kAlpha * B[i][k] * A[j][k] + kAlpha * A[i][k] * B[j][k];
    }
  }
}

void trmm(MATRIX(A, 1000), MATRIX(B, 1200)) {
  FOR(i, 0, 1000) FOR(j, 0, 1200) {
    FOR(k, i + 1, 1000) B[i][j] += A[k][i] * B[k][j];
    B[i][j] *= kAlpha;
  }
}

void gemver(MATRIX(A, 2000), MATRIX(U, 2000), MATRIX(V, 2000), VECTOR(w), VECTOR(x), VECTOR(y),
            VECTOR(z)) {
  FOR(i, 0, 2000) FOR(j, 0, 2000) A[i][j] = A[i][j] + U[0][i] * V[0][j] + U[1][i] * V[1][j];
  FOR(i, 0, 2000) FOR(j, 0, 2000) x[i] += kBeta * A[j][i] * y[j];
  FOR(i, 0, 2000) x[i] += z[i];
  FOR(i, 0, 2000) FOR(j, 0, 2000) w[i] += kAlpha * A[i][j] * x[j];
}

void atax(MATRIX(A, 2100), VECTOR(x), VECTOR(y)) {
  static double Ax[1900];
  FOR(j, 0, 2100) y[j] = 0;
  FOR(i, 0, 1900) {
    Ax[i] = 0;
    FOR(j, 0, 2100) Ax[i] += A[i][j] * x[j];
    FOR(j, 0, 2100) y[j] += A[i][j] * Ax[i];
  }
}

void mvt(MATRIX(A, 2000), VECTOR(x1), VECTOR(x2), VECTOR(y1), VECTOR(y2)) {
  FOR(i, 0, 2000) FOR(j, 0, 2000) x1[i] += A[i][j] * y1[j];
  FOR(i, 0, 2000) FOR(j, 0, 2000) x2[i] += A[j][i] * y2[j];
}

void doitgen(CUBE(A, 140, 160), MATRIX(C, 160)) {
  static double sums[160];
  FOR(r, 0, 150) FOR(q, 0, 140) {
    FOR(p, 0, 160) {
      sums[p] = 0;
      FOR(s, 0, 160) sums[p] += A[r][q][s] * C[s][p];
    }
    FOR(p, 0, 160) A[r][q][p] = sums[p];
  }
}

void covariance(MATRIX(X, 1200), MATRIX(C, 1200)) {
  static double mean[1200];
  FOR(j, 0, 1200) {
    mean[j] = 0;
    FOR(i, 0, 1400) mean[j] += X[i][j];
    mean[j] /= 1400;
  }
  FOR(i, 0, 1400) FOR(j, 0, 1200) X[i][j] -= mean[j];
  FOR(i, 0, 1200) FOR(j, i, 1200) {
    C[i][j] = 0;
    FOR(k, 0, 1400) C[i][j] += X[k][i] * X[k][j];
    C[i][j] /= 1399;
    C[j][i] = C[i][j];
  }
}

void lu(MATRIX(A, 2000)) {
  FOR(i, 0, 2000) {
    FOR(j, 0, i) {
      FOR(k, 0, j) A[i][j] -= A[i][k] * A[k][j];
      A[i][j] /= A[j][j];
    }
    FOR(j, i, 2000) FOR(k, 0, i) A[i][j] -= A[i][k] * A[k][j];
  }
}

#define JACOBI(X, Y)                 \
  FOR(i, 1, 1299) FOR(j, 1, 1299)    \
  Y[i][j] = 0.2 * (X[i][j] + X[i][j - 1] + X[i][j + 1] + X[i + 1][j] + X[i - 1][j])

void jacobi_2d(MATRIX(A, 1300), MATRIX(B, 1300)) {
  FOR(t, 0, 500) {
    JACOBI(A, B);
    JACOBI(B, A);
  }
}

void seidel_2d(MATRIX(A, 2000)) {
  FOR(t, 0, 500) FOR(i, 1, 1999) FOR(j, 1, 1999) {
    A[i][j] = (A[i - 1][j - 1] + A[i - 1][j] + A[i - 1][j + 1] + A[i][j - 1] + A[i][j] +
               A[i][j + 1] + A[i + 1][j - 1] + A[i + 1][j] + A[i + 1][j + 1]) / 9;
  }
}

#define HEAT(X, Y)                                                             \
  FOR(i, 1, 119) FOR(j, 1, 119) FOR(k, 1, 119)                                 \
  Y[i][j][k] = 0.125 * (X[i + 1][j][k] - 2 * X[i][j][k] + X[i - 1][j][k]) +    \
               0.125 * (X[i][j + 1][k] - 2 * X[i][j][k] + X[i][j - 1][k]) +    \
               0.125 * (X[i][j][k + 1] - 2 * X[i][j][k] + X[i][j][k - 1]) + X[i][j][k]

void heat_3d(CUBE(A, 120, 120), CUBE(B, 120, 120)) {
  FOR(t, 0, 500) {
    HEAT(A, B);
    HEAT(B, A);
  }
}

void fdtd_2d(MATRIX(ex, 1200), MATRIX(ey, 1200), MATRIX(hz, 1200), VECTOR(source)) {
  FOR(t, 0, 500) {
    FOR(j, 0, 1200) ey[0][j] = source[t];
    FOR(i, 1, 1000) FOR(j, 0, 1200) ey[i][j] -= 0.5 * (hz[i][j] - hz[i - 1][j]);
    FOR(i, 0, 1000) FOR(j, 1, 1200) ex[i][j] -= 0.5 * (hz[i][j] - hz[i][j - 1]);
    FOR(i, 0, 999) FOR(j, 0, 1199) {
      hz[i][j] -= 0.7 * (ex[i][j + 1] - ex[i][j] + ey[i + 1][j] - ey[i][j]);
    }
  }
}

}  // extern "C"
