import matplotlib.pyplot as plt

import cute_utils as cu

for text in ("(8,64):(64,1)", "S<3,3,3> o 0 o (8,64):(64,1)"):
    cu.draw(cu.parse(text), by="bank", element_bits=16, figure=plt.figure())
