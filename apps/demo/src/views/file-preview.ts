import { html, LitElement, nothing, type TemplateResult } from 'lit'
import { type Broadcast, type FileInfo, formatBytes } from 'tabcast'
import { decodeText } from '../files/decode-text.ts'
import { getPreviewKind } from '../files/preview-kind.ts'
import { describeError } from '../tasks/describe-error.ts'
import { renderHint } from './controls.ts'
import { formatCount } from './format.ts'

const MAX_TEXT_BYTES = 32 * 1024
const MAX_MEDIA_BYTES = 256 * 1024 * 1024
const MAX_LISTED_FILES = 200
const NO_PREVIEW = renderHint('There is no preview for this kind of file. Save it to open it.')

/** Lists a broadcast's files and previews one. `broadcast` may change only to another handle with the same id. */
class FilePreview extends LitElement {
  static override properties = { files: { state: true }, preview: { state: true }, filter: { state: true } }
  declare broadcast: Broadcast
  declare onSave: (path: string) => void
  declare files: FileInfo[] | undefined
  declare preview: TemplateResult | undefined
  declare filter: string | undefined
  #emptyDirectories: string[] = []
  #abortController = new AbortController()

  protected override createRenderRoot(): HTMLElement {
    return this
  }

  override disconnectedCallback(): void {
    super.disconnectedCallback()
    this.#abortController.abort()
  }

  protected override firstUpdated(): void {
    void this.#showPreview(async (signal) => {
      const { kind } = this.broadcast
      if (kind === 'value') return renderHint('This is data for a program to read, so it has no preview.')
      this.#emptyDirectories = kind === 'folder' ? await this.broadcast.listEmptyDirectories() : []
      this.files = await this.broadcast.files()
      return kind === 'folder' ? undefined : this.#loadPreview(this.files[0], signal)
    })
  }

  protected override render(): TemplateResult {
    return html`${this.broadcast.kind === 'folder' && this.files ? this.#renderList(this.files) : nothing}${this.preview}`
  }

  #renderList(files: FileInfo[]): TemplateResult {
    const matchesFilter = (path: string) => path.toLowerCase().includes(this.filter?.toLowerCase() ?? '')
    const matches = files.filter(({ path }) => matchesFilter(path))
    const handleInput = ({ target }: Event) => {
      if (target instanceof HTMLInputElement) this.filter = target.value
    }
    const renderFile = (file: FileInfo) => html`
      <li>
        <button class="link" @click=${() => this.#showPreview((signal) => this.#loadPreview(file, signal))}><bdi>${file.path}</bdi></button>
        <small>${formatBytes(file.size)}</small>
        <button class="quiet" aria-label="Save ${file.path}" @click=${() => this.onSave(file.path)}>Save</button>
      </li>
    `
    const directories = this.#emptyDirectories.filter(matchesFilter).slice(0, MAX_LISTED_FILES)
    return html`
      <input aria-label="Filter files" placeholder="Filter ${formatCount(files.length, 'file')}" @input=${handleInput} />
      <ul class="files">
        ${matches.slice(0, MAX_LISTED_FILES).map(renderFile)}
        ${directories.map((path) => html`<li><bdi>${path}/</bdi><small>empty folder</small></li>`)}
      </ul>
      ${matches.length > MAX_LISTED_FILES ? renderHint(`${formatCount(matches.length - MAX_LISTED_FILES, 'more file')}. Filter to find one.`) : nothing}
    `
  }

  async #showPreview(load: (signal: AbortSignal) => Promise<TemplateResult | undefined>): Promise<void> {
    this.#abortController.abort()
    this.#abortController = new AbortController()
    const { signal } = this.#abortController
    const { broadcast } = this
    const preview = await load(signal).catch((error) => renderHint(describeError(error)))
    if (signal.aborted) return
    // The mesh of the earlier handle may have closed during the read.
    if (broadcast !== this.broadcast) return this.#showPreview(load)
    this.preview = preview
  }

  async #loadPreview(file: FileInfo | undefined, signal: AbortSignal): Promise<TemplateResult> {
    const kind = file && getPreviewKind(file.type)
    if (!kind) return NO_PREVIEW
    const path = this.broadcast.kind === 'folder' ? file.path : undefined
    const readPrefix = (end: number) => new Response(this.broadcast.stream({ path, end, signal }))

    if (kind === 'text') {
      const text = decodeText(new Uint8Array(await readPrefix(MAX_TEXT_BYTES).arrayBuffer()))
      if (text === undefined) return NO_PREVIEW
      return html`
        <pre tabindex="0" role="group" aria-label="Text preview">${text}</pre>
        ${file.size > MAX_TEXT_BYTES ? renderHint(`The first ${formatBytes(MAX_TEXT_BYTES)}. Save it to read the rest.`) : nothing}
      `
    }
    if (file.size > MAX_MEDIA_BYTES)
      return renderHint(`Previews go up to ${formatBytes(MAX_MEDIA_BYTES)}. Save it to open it.`)
    const blob = new Blob([await readPrefix(file.size).blob()], { type: file.type })
    signal.throwIfAborted()
    const url = URL.createObjectURL(blob)
    signal.addEventListener('abort', () => URL.revokeObjectURL(url))
    const handleError = () => {
      this.preview = renderHint('This browser cannot show this file. Save it to open it.')
    }
    if (kind === 'image') return html`<img src=${url} alt="Preview of ${file.path}" @error=${handleError} />`
    if (kind === 'audio') return html`<audio src=${url} controls @error=${handleError}></audio>`
    if (kind === 'video') return html`<video src=${url} controls playsinline @error=${handleError}></video>`
    // A browser without a PDF viewer, as on Android, would download a framed PDF unasked.
    return html`
      <a class="button" href=${url} target="_blank">Open PDF</a>
      ${navigator.pdfViewerEnabled ? html`<iframe src=${url} title="Preview of ${file.path}"></iframe>` : nothing}
    `
  }
}

customElements.define('file-preview', FilePreview)
