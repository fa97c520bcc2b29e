import { TabcastVisualizer } from './visualizer.ts'

export { TabcastVisualizer }

declare global {
  interface HTMLElementTagNameMap {
    'tabcast-visualizer': TabcastVisualizer
  }
}

customElements.define('tabcast-visualizer', TabcastVisualizer)
