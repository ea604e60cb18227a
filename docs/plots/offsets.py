import matplotlib.pyplot as plt

import cute_utils as cu

layout = cu.blocked_product(cu.Layout((2, 4), (4, 1)), cu.Layout((4, 4)))
cu.draw(layout, figure=plt.figure())
