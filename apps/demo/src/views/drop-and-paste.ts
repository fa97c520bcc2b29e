import type { DemoApp } from '../app.ts'
import { selectPastedFiles, selectTransferredFiles } from '../files/file-selection.ts'
import type { RoomSession } from '../room/room-session.ts'
import { openTextDialog } from './share-panel.ts'

/** Makes the whole page a target for dropped and pasted files and text. */
export function listenForDropsAndPastes(app: DemoApp): void {
  const setHighlight = (isOn: boolean) =>
    document.body.classList.toggle('dropping', isOn && app.session.mesh.isDriver)
  // Dragging a selection or a preview within the page shares nothing.
  let isInternalDrag = false
  const isShareable = ({ dataTransfer, target }: DragEvent) =>
    !isInternalDrag &&
    (hasFiles(dataTransfer) ||
      (dataTransfer?.types.includes('text/plain') === true && !isInTextField(target)))

  for (const type of ['dragstart', 'dragend']) {
    addEventListener(type, () => {
      isInternalDrag = type === 'dragstart'
    })
  }
  addEventListener('dragover', (event) => {
    if (!isShareable(event)) return
    event.preventDefault()
    setHighlight(true)
  })
  addEventListener('dragleave', (event) => setHighlight(event.relatedTarget !== null && isShareable(event)))
  addEventListener('drop', (event) => {
    setHighlight(false)
    if (!event.dataTransfer || !isShareable(event)) return
    // By default the browser would navigate to the file or link.
    event.preventDefault()
    app.feedback.reportFailure(handleDrop(app.session, event.dataTransfer))
  })
  document.addEventListener('paste', (event) => {
    const { clipboardData, target } = event
    if (
      !app.session.mesh.isDriver ||
      !clipboardData ||
      isInTextField(target) ||
      document.querySelector('dialog[open]')
    )
      return
    event.preventDefault()
    app.feedback.reportFailure(handlePaste(app.session, clipboardData))
  })
}

async function handleDrop({ mesh, sharing }: RoomSession, data: DataTransfer): Promise<void> {
  if (!mesh.isDriver) throw new Error('This tab joined by an invite link, so it can receive but not share.')
  if (hasFiles(data)) await sharing.share(await selectTransferredFiles(data))
  else openTextDialog(data.getData('text/plain'))
}

/** A clipboard can hold a password, so text is always shown before it is sent. */
async function handlePaste({ sharing, feedback }: RoomSession, data: DataTransfer): Promise<void> {
  const text = data.getData('text/plain')
  if (!hasFiles(data)) return openTextDialog(text)
  const selection = await selectPastedFiles(data)
  // A file manager puts the name of a copied file on the clipboard as text.
  if (!text || !selection.isNameGenerated || !(selection.content instanceof File))
    return sharing.share(selection)
  const choice = await feedback.showPrompt({
    title: 'Share the text or the picture?',
    message: 'The clipboard holds both, as it does after copying cells from a spreadsheet.',
    choices: ['Picture', 'Text'],
  })
  if (choice === 'Text') openTextDialog(text)
  else if (choice) await sharing.share(selection)
}

function hasFiles(data: DataTransfer | null): boolean {
  return data?.types.includes('Files') ?? false
}

function isInTextField(target: EventTarget | null): boolean {
  return target instanceof Element && target.matches('textarea, input:not([type])')
}
