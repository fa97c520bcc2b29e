import { folder, type Mesh } from 'tabcast'
import { KEEP_VERSIONS } from '../room/broadcast-meta.ts'
import type { RoomItem } from '../room/items.ts'
import type { Feedback } from '../tasks/feedback.ts'
import { createUniqueName, type FileSelection, isFileSetName } from './file-selection.ts'

export interface ShareContext {
  readonly publish: Mesh['broadcast']
  readonly feedback: Feedback
  listItems(): RoomItem[]
}

/** `name` is the broadcast name that all versions share, and `title` is what the page shows. */
interface ShareTarget {
  readonly name: string
  readonly title: string
}

/** Publishes users' files, and replaces an existing item only when the user has chosen that. */
export class ShareController {
  readonly #context: ShareContext
  /** Publishes that are not yet listed as items. */
  readonly #pendingTargets = new Set<ShareTarget>()

  constructor(context: ShareContext) {
    this.#context = context
  }

  async share(selection: FileSelection): Promise<void> {
    const existing = this.#listTargets().find(({ title }) => title === selection.name)
    if (existing && !selection.isNameGenerated) {
      const choice = await this.#context.feedback.showPrompt({
        title: `“${existing.title}” is already in this room`,
        message: 'Replace it for everyone with the one that you picked, or keep both?',
        choices: ['Keep both', 'Replace'],
      })
      if (!choice) return
      if (choice === 'Replace') return this.#publish(selection, existing)
    }
    await this.#publish(selection, this.#createTarget(selection.name))
  }

  async shareNewVersion({ title, latest }: RoomItem, selection: FileSelection): Promise<void> {
    const name = latest.name ?? title
    const kind = selection.content instanceof File ? 'file' : 'folder'
    // A set of files is named after the first and their count, so the first identifies it.
    const getBaseName = (text: string) =>
      text.replace(isFileSetName(text) ? / and \d+ more( \(\d+\))?$/ : / \(\d+\)(?=(\.\w+)?$)/, '')
    if (kind !== latest.kind || getBaseName(selection.name) !== getBaseName(title)) {
      const choice = await this.#context.feedback.showPrompt({
        title: `Replace “${title}” with “${selection.name}”?`,
        message: `What you picked ${kind === latest.kind ? 'has another name' : `is a ${kind}, not a ${latest.kind}`}. Replacing it does so for everyone.`,
        choices: ['Keep both', 'Replace'],
      })
      if (!choice) return
      if (choice === 'Keep both') return this.#publish(selection, this.#createTarget(selection.name))
    } else if (!isFileSetName(title)) return this.#publish(selection, { name, title })
    await this.#publish(selection, { name, title: this.#createTarget(selection.name, name).title })
  }

  #listTargets(): ShareTarget[] {
    const listed = this.#context
      .listItems()
      .map(({ latest, title }) => ({ name: latest.name ?? title, title }))
    return [...listed, ...this.#pendingTargets]
  }

  /** Returns a target whose name and title no item uses, except the one named `replacedName`. */
  #createTarget(preferredTitle: string, replacedName?: string): ShareTarget {
    const others = this.#listTargets().filter(({ name }) => name !== replacedName)
    const title = createUniqueName(preferredTitle, new Set(others.map((other) => other.title)))
    return { title, name: createUniqueName(title, new Set(others.map((other) => other.name))) }
  }

  async #publish(selection: FileSelection, target: ShareTarget): Promise<void> {
    const { publish, feedback } = this.#context
    const { name, title } = target
    const meta = title === name ? undefined : { title }
    this.#pendingTargets.add(target)
    const isPublished = await feedback.runTask(`Sharing ${title}`, (options) =>
      publish(createValue(selection, title), { ...options, name, meta, keepVersions: KEEP_VERSIONS }),
    )
    this.#pendingTargets.delete(target)

    const { content, hiddenEntries } = selection
    const hiddenCount = hiddenEntries.filter(({ file }) => file).length
    if (!isPublished || hiddenCount === 0 || content instanceof File) return
    const description =
      hiddenCount === 1 ? '1 hidden file was' : `${hiddenCount.toLocaleString()} hidden files were`
    feedback.showNotice(`${description} left out of “${title}”, such as ${hiddenEntries[0]?.path}.`, {
      label: 'Include',
      run: () =>
        this.#publish({ ...selection, content: [...content, ...hiddenEntries], hiddenEntries: [] }, target),
    })
  }
}

function createValue({ content }: FileSelection, title: string): unknown {
  if (content instanceof File) {
    return content.name === title
      ? content
      : new File([content], title, { type: content.type, lastModified: content.lastModified })
  }
  const files = content.flatMap(({ path, file }) => (file ? [[path, file] as const] : []))
  return folder(files, { directories: content.filter(({ file }) => !file).map(({ path }) => path) })
}
