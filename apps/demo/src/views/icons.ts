import { html, type TemplateResult } from 'lit'

const PATHS = {
  up: 'M10 13V3.5M6 7l4-4 4 4M3.5 13v3.5h13V13',
  down: 'M10 3v9.5M6 9l4 4 4-4M3.5 13v3.5h13V13',
  check: 'M4 10.5l4 4 8-9',
  warning: 'M10 3l8 14H2zM10 8.5v3.5M10 14.4v.1',
  file: 'M5 2.5h6.5l4 4v11H5zM11 2.5V7h4.5',
  folder: 'M2.5 4.5h5l2 2.5h8v9h-15z',
  value: 'M3 4h14v12H3zM3 8h14M3 12h14M8 4v12',
  invite: 'M8 9.5a3 3 0 100-6 3 3 0 000 6zM2.5 17a5.5 4.5 0 0111 0M16 6.5v5M13.5 9h5',
  chevron: 'M5.5 8l4.5 4.5L14.5 8',
  left: 'M8 3.5H4v13h4M8.5 10h8M13.5 6.5L17 10l-3.5 3.5',
  pause: 'M7.5 5v10M12.5 5v10',
  clock: 'M10 17a7 7 0 100-14 7 7 0 000 14zM10 6v4l2.5 2',
}

export type IconName = keyof typeof PATHS

export function renderIcon(name: IconName): TemplateResult {
  return html`<svg class="icon" viewBox="0 0 20 20" aria-hidden="true"><path d=${PATHS[name]} /></svg>`
}
