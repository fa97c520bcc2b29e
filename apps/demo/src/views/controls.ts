import { html, type TemplateResult } from 'lit'
import { type IconName, renderIcon } from './icons.ts'

export function renderSelect<Value>(
  label: string,
  options: [value: Value, text: string][],
  selectedValue: Value,
  onSelect: (value: Value) => void,
): TemplateResult {
  const handleChange = ({ target }: Event) => {
    const option = target instanceof HTMLSelectElement && options[target.selectedIndex]
    if (option) onSelect(option[0])
  }
  return html`
    <label class="field">
      <span>${label}</span>
      <select @change=${handleChange}>
        ${options.map(([value, text]) => html`<option .selected=${value === selectedValue}>${text}</option>`)}
      </select>
    </label>
  `
}

export function renderFilePicker(
  label: string,
  kind: 'files' | 'folder',
  onPick: (files: File[]) => void,
): TemplateResult {
  const handleChange = ({ target }: Event) => {
    if (!(target instanceof HTMLInputElement)) return
    onPick([...(target.files ?? [])])
    // Otherwise picking the same file again would fire no event.
    target.value = ''
  }
  return html`
    <label class="button">
      ${label}
      <input class="visually-hidden" type="file" ?multiple=${kind === 'files'} ?webkitdirectory=${kind === 'folder'} @change=${handleChange} />
    </label>
  `
}

export interface TextFormOptions {
  readonly label: string
  readonly buttonLabel: string
  /** Without a value, the field is emptied after it is submitted. */
  readonly value?: string
  readonly maxLength?: number
  readonly onSubmit: (text: string) => void
}

/** A form of one line of text, which is trimmed and must not be blank. */
export function renderTextForm({
  label,
  buttonLabel,
  value = '',
  maxLength = 40,
  onSubmit,
}: TextFormOptions): TemplateResult {
  const handleSubmit = (event: SubmitEvent) => {
    event.preventDefault()
    if (!(event.target instanceof HTMLFormElement)) return
    onSubmit(String(new FormData(event.target).get('text')).trim())
    if (!value) event.target.reset()
  }
  return html`
    <form class="row" @submit=${handleSubmit}>
      <input name="text" aria-label=${label} placeholder=${label} .value=${value} maxlength=${maxLength} pattern=".*\\S.*" autocomplete="off" required />
      <button>${buttonLabel}</button>
    </form>
  `
}

export function renderCallout(icon: IconName, message: unknown, action?: TemplateResult): TemplateResult {
  return html`<div class="callout">${renderIcon(icon)}<span>${message}</span>${action}</div>`
}

export function renderHint(text: unknown): TemplateResult {
  return html`<p class="hint">${text}</p>`
}

/** On a phone, the panel that shows the result of a press is far from the button. */
export function scrollToPanel(selector: '.broadcast-panel' | '.contents'): void {
  document.querySelector(selector)?.scrollIntoView({ block: 'nearest' })
}

export function openDialog(id: 'invite' | 'text' | 'rooms' | 'driver-key'): void {
  document.querySelector<HTMLDialogElement>(`dialog#${id}`)?.showModal()
}

export function closeDialogs(): void {
  for (const dialog of document.querySelectorAll('dialog')) dialog.close()
}
