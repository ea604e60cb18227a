import matplotlib.pyplot as plt
import numpy as np

import cute_utils as cu

expected = np.random.default_rng(0).standard_normal((64, 96))
got = np.ma.array(expected.copy())
got[16:32] *= 1.5
got[50, :40] = np.nan
got[:, 88:] = np.ma.masked
plt.figure(cu.diff(got, expected, atol=1e-3).draw())
