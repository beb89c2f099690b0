"""The grid of cells. No operand reaches a cell except through its neighbour's register."""

from amaranth.hdl import Module
from amaranth.lib.wiring import In, Out

from ...common.profiles import Datapath
from ..toolkit.part import Part
from .cell import Cell, control_layout, operand_layout


class Mesh(Part):
    """Cell (row, col) sees `a[row]` after col advances and `b[col]` after row, so its inputs must be skewed."""

    def __init__(self, datapath: Datapath, sparse: bool, rows: int, cols: int) -> None:
        self.datapath, self.sparse, self.rows, self.cols = datapath, sparse, rows, cols
        members = {
            "advance": In(1),
            "a": In(operand_layout(datapath, sparse, "a")).array(rows),
            "control": In(control_layout(datapath)).array(rows),
            "b": In(operand_layout(datapath, sparse, "b")).array(cols),
            "c": In(32).array(rows, cols),
            "d": Out(32).array(rows, cols),
        }
        super().__init__(members, key=(datapath, sparse, rows, cols))

    def build(self, m: Module) -> None:
        from_north = list(self.b)
        for row in range(self.rows):
            from_west, control = self.a[row], self.control[row]
            for col in range(self.cols):
                m.submodules[f"cell_{row}_{col}"] = cell = Cell(self.datapath, self.sparse)
                m.d.comb += [
                    cell.advance.eq(self.advance),
                    cell.west.eq(from_west),
                    cell.west_control.eq(control),
                    cell.north.eq(from_north[col]),
                    cell.c.eq(self.c[row][col]),
                    self.d[row][col].eq(cell.d),
                ]
                from_west, control, from_north[col] = cell.east, cell.east_control, cell.south
