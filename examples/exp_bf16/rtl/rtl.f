exp2_rom.sv
exp2_lane.sv
exp_bf16.sv
