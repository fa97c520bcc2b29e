/** The export of `tabcast/visualizer` during server rendering, where there is no `HTMLElement` to extend. */
export class TabcastVisualizer {}
