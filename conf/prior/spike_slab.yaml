name: spike_slab
