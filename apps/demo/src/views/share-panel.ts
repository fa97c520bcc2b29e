import { html, type TemplateResult } from 'lit'
import { selectInputFiles, selectText } from '../files/file-selection.ts'
import type { RoomSession } from '../room/room-session.ts'
import { closeDialogs, openDialog, renderFilePicker, renderHint, scrollToPanel } from './controls.ts'
import { renderIcon } from './icons.ts'

export function renderSharePanel({ sharing, feedback }: RoomSession): TemplateResult {
  const share = async (files: File[]) => {
    scrollToPanel('.broadcast-panel')
    await sharing.share(selectInputFiles(files))
  }
  const handlePick = (files: File[]) => feedback.reportFailure(share(files))
  return html`
    <section class="dropzone" aria-labelledby="share-title">
      <h2 id="share-title">${renderIcon('up')}Share your own</h2>
      ${renderHint('Drop or paste anywhere. It goes from tab to tab at full speed.')}
      <div class="row">
        ${renderFilePicker('Files', 'files', handlePick)} ${renderFilePicker('Folder', 'folder', handlePick)}
        <button @click=${() => openTextDialog('')}>Text</button>
      </div>
    </section>
  `
}

export function renderTextDialog({ sharing, feedback }: RoomSession): TemplateResult {
  const handleSubmit = (event: SubmitEvent) => {
    event.preventDefault()
    closeDialogs()
    feedback.reportFailure(sharing.share(selectText(getTextField()?.value ?? '')))
    if (event.target instanceof HTMLFormElement) event.target.reset()
    scrollToPanel('.broadcast-panel')
  }
  return html`
    <dialog id="text" aria-labelledby="text-title">
      <h2 id="text-title">Share text</h2>
      <form @submit=${handleSubmit}>
        <textarea aria-label="Text to share" rows="8" required></textarea>
        <div class="actions">
          <button type="button" @click=${closeDialogs}>Cancel</button>
          <button class="primary">Broadcast</button>
        </div>
      </form>
    </dialog>
  `
}

/** With an empty `text`, the dialog keeps its unsent draft. */
export function openTextDialog(text: string): void {
  const field = getTextField()
  if (field && text) field.value = text
  openDialog('text')
}

function getTextField(): HTMLTextAreaElement | null {
  return document.querySelector('#text textarea')
}
