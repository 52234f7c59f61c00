"""`scene_detector/features.py` in ONNX operators. Images have the shape [1, 1, rows, columns]."""

import numpy as np
from onnx import TensorProto

from scenewise.core.frame import MAX_HALVING_RATIO
from scenewise.learning.export.graph import GraphBuilder, Operand
from scenewise.learning.scene_detector import features

RGB_TO_LUMA, LUMA_OFFSET = np.array([0.257, 0.504, 0.098]), 16.0  # limited range, as in OpenCV
DEFAULT_ELAPSED_SECONDS = 0.2


class MotionFeatureGraph:
    """Adds the features of the inputs `frame`, `state` and `elapsed` to `graph`.

    `grid_shape` is the rows and columns of the feature grid.
    """

    def __init__(self, graph: GraphBuilder, grid_shape: tuple[int, int]) -> None:
        self._graph, self._add, self.shape = graph, graph.add_node, grid_shape
        add = self._add
        even_sides = add("Mul", add("Div", add("Shape", "frame", end=2), [2]), [2])
        self.rgb = graph.add_float_cast(add("Slice", "frame", [0, 0], even_sides, [0, 1]))
        self.frame_sides = graph.add_float_cast(even_sides)  # height and width
        # Four pixels in a row, because ONNX Runtime is very slow at a product with one column.
        weights = np.kron(np.eye(4), RGB_TO_LUMA[:, None])
        luma = add("MatMul", add("Reshape", self.rgb, [-1, len(weights)]), weights)
        luma = add("Reshape", luma, add("Concat", [1, 1], even_sides, axis=0))
        self.image = self._resize_to_grid(add("Round", add("Add", luma, LUMA_OFFSET)))
        state = graph.add_input_with_default(
            "state", (2, *grid_shape), add("Expand", add("Squeeze", self.image, [0]), [2, 1, 1])
        )
        background, previous_image = (add("Gather", state, np.int64(index)) for index in (0, 1))
        background = self._update_background(background)
        self.next_state = add("Squeeze", add("Concat", background, self.image, axis=1), [0])
        self._integral, self.motion_map = self._add_maps(add("Round", background), previous_image)

    def extract_windows(self, centres: str, sides: str, cell_count: int) -> str:
        """Add `MotionFeatures.extract_windows` for `centres` [N, 2], `sides` [N, 1] and
        `cell_count`."""
        add, graph, (row_count, column_count) = self._add, self._graph, self.shape
        offsets = add("Mul", sides, features.get_cell_edges(cell_count))
        xs, ys = (
            add("Round", add("Add", add("Gather", centres, [axis], axis=1), offsets))
            for axis in (0, 1)
        )
        rows = add("Mul", add("Clip", ys, 0.0, float(row_count)), column_count + 1.0)
        columns = add("Clip", xs, 0.0, float(column_count))
        corners = add("Add", add("Unsqueeze", rows, [2]), add("Unsqueeze", columns, [1]))
        sums = add("Gather", self._integral, graph.add_index_cast(corners))
        sums = graph.add_float_cast(self._add_difference(self._add_difference(sums, 1), 2))
        widths, heights = (add("Max", self._add_difference(edges, 1), 1.0) for edges in (xs, ys))
        areas = add("Mul", add("Unsqueeze", heights, [2, 3]), add("Unsqueeze", widths, [1, 3]))
        return add("Flatten", add("Div", sums, areas))

    def _add_difference(self, values: str, axis: int) -> str:
        later = self._add("Slice", values, [1], [np.iinfo(np.int64).max], [axis])
        return self._add("Sub", later, self._add("Slice", values, [0], [-1], [axis]))

    def _resize_to_grid(self, image: str) -> str:
        """Add `resize_into`. A step that does not halve resizes by a factor of 1."""
        add, graph = self._add, self._graph
        for _ in range(int(np.log2(MAX_HALVING_RATIO))):
            sides = add("Shape", image, start=2)
            ratios = add("Div", graph.add_float_cast(sides), np.array(self.shape))
            is_halved = add(
                "And",
                add("GreaterOrEqual", add("ReduceMin", ratios), 2.0),
                add("LessOrEqual", add("Gather", ratios, [1]), MAX_HALVING_RATIO),
            )
            divisor = add("Where", is_halved, [2], [1])
            sides = add("Div", sides, divisor)
            cropped = add("Slice", image, [0, 0], add("Mul", sides, divisor), [2, 3])
            image = self._resize(cropped, sides)
        return self._resize(image, list(self.shape))

    def _resize(self, image: str, sides: Operand) -> str:
        add = self._add
        resized = add("Resize", image, "", "", add("Concat", [1, 1], sides, axis=0), mode="linear")
        return add("Floor", add("Add", resized, 0.5))  # OpenCV rounds a half up here

    def _update_background(self, background: str) -> str:
        add = self._add
        default = add("Identity", np.array([DEFAULT_ELAPSED_SECONDS]))
        elapsed = self._graph.add_input_with_default("elapsed", (1,), default)
        difference = add("Sub", self.image, background)
        mean_difference = add("ReduceMean", add("Abs", difference))
        has_light_changed = add("Greater", mean_difference, features.LIGHT_CHANGE_LEVEL)
        speedup = add("Where", has_light_changed, features.LIGHT_CHANGE_SPEEDUP, 1.0)
        step = add("Mul", add("Mul", elapsed, features.BACKGROUND_RATE), speedup)
        return add("Add", background, add("Min", add("Max", difference, add("Neg", step)), step))

    def _add_maps(self, background: str, previous_image: str) -> tuple[str, str]:
        """Return the integral image, with a row for each pixel, and the flattened motion map."""
        add, side = self._add, features.MOTION_KERNEL_SIDE
        difference = add("Sub", self.image, background)
        darker, brighter = add("Relu", add("Neg", difference)), add("Relu", difference)
        signed = add("Min", add("Round", add("Add", add("Mul", difference, 0.5), 128.0)), 255.0)
        edges = add("Add", self._dilate(signed, 3), self._dilate(add("Neg", signed), 3))
        change = add("Abs", add("Sub", self.image, previous_image))
        channels = self._compand(add("Concat", darker, brighter, edges, change, axis=1))
        padded = add("Pad", channels, [0, 0, 1, 1, 0, 0, 0, 0])
        integral = add("Cast", add("Transpose", padded, perm=[0, 2, 3, 1]), to=TensorProto.INT32)
        for axis in (1, 2):
            integral = add("CumSum", integral, np.int64(axis))
        motion = self._compand(add("Min", add("Abs", difference), self._dilate(change, side)))
        motion = add("Pad", motion, [0, 0, side // 2, side // 2] * 2, mode="reflect")
        motion = add("Round", add("AveragePool", motion, kernel_shape=[side, side]))
        return add("Reshape", integral, [-1, features.CHANNEL_COUNT]), add("Reshape", motion, [-1])

    def _dilate(self, image: str, side: int) -> str:
        return self._add("MaxPool", image, kernel_shape=[side, side], pads=[side // 2] * 4)

    def _compand(self, image: str) -> str:
        """Compute `COMPANDING_TABLE` for `image`, which is far faster than a Gather from it."""
        add, gain = self._add, float(features.COMPANDING_TABLE[1])
        return add("Round", add("Mul", add("Sqrt", image), gain))
