import matplotlib.pyplot as plt

import cute_utils as cu

wgmma = cu.parse("((4,8,4),(2,2,3)):((128,1,16),(64,8,512))")
cu.draw(wgmma, tile_shape=(64, 24), max_rows=20, figure=plt.figure())
