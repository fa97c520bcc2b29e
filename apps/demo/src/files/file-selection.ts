import { isHiddenPath } from 'tabcast'

/** A file by its relative path, or a directory if `file` is absent. */
export interface SelectedEntry {
  readonly path: string
  readonly file?: File
}

/** What a user picked, dropped or pasted: one file, or a folder's entries. */
export interface FileSelection {
  readonly name: string
  /** Whether the page generated `name`. A generated name never replaces an existing item. */
  readonly isNameGenerated: boolean
  readonly content: File | SelectedEntry[]
  /** Entries inside the selected directories that `content` omits because they are hidden. */
  readonly hiddenEntries: SelectedEntry[]
}

/** Whether `name` was generated for several files that were selected together. */
export function isFileSetName(name: string): boolean {
  return / and \d+ more( \(\d+\))?$/.test(name)
}

export function selectInputFiles(files: Iterable<File>): FileSelection {
  return createSelection([...files].map((file) => ({ path: file.webkitRelativePath || file.name, file })))
}

/** Must be called during the drop or paste event, after which the browser empties `items`. */
export async function selectTransferredFiles({ items }: DataTransfer): Promise<FileSelection> {
  const entryLists = [...items].map((item): SelectedEntry[] | Promise<SelectedEntry[]> => {
    const entry = item.webkitGetAsEntry()
    if (entry?.isDirectory) return readEntryTree(entry)
    const file = item.getAsFile()
    return file ? [{ path: file.name, file }] : []
  })
  return createSelection((await Promise.all(entryLists)).flat())
}

/** Browsers name every pasted picture `image.png`, so that name counts as generated. */
export async function selectPastedFiles(data: DataTransfer): Promise<FileSelection> {
  const selection = await selectTransferredFiles(data)
  const extension = /^image(\.\w+)$/.exec(selection.name)?.[1]
  return extension ? { ...selection, name: `Pasted picture${extension}`, isNameGenerated: true } : selection
}

/** Names the text after its first words. */
export function selectText(text: string): FileSelection {
  const words = text.match(/[\p{L}\p{N}][\p{L}\p{N}\p{M}]{0,19}/gu)?.slice(0, 5)
  const name = `${words?.join(' ') ?? 'Text'}.txt`
  return {
    name,
    isNameGenerated: true,
    content: new File([text], name, { type: 'text/plain' }),
    hiddenEntries: [],
  }
}

export function createSelection(entries: SelectedEntry[]): FileSelection {
  const [rootName, ...otherRootNames] = new Set(entries.map(({ path }) => path.split('/')[0]))
  if (rootName === undefined) throw new Error('There are no files in that. Pick a file or a folder.')
  const rootFiles = entries.filter(({ path, file }) => file && !path.includes('/'))
  const duplicates = [...Map.groupBy(rootFiles, ({ path }) => path)].find(([, group]) => group.length > 1)
  if (duplicates)
    throw new Error(
      `Several of those files are called “${duplicates[0]}”. Put them in folders, or rename them.`,
    )

  const isFileSet = otherRootNames.length > 0
  const name = isFileSet ? `${rootName} and ${otherRootNames.length} more` : rootName
  const file = rootFiles[0]?.file
  if (file && !isFileSet) return { name, isNameGenerated: false, content: file, hiddenEntries: [] }

  const content: SelectedEntry[] = []
  const hiddenEntries: SelectedEntry[] = []
  for (const entry of entries) {
    // The root was selected explicitly, so it is included even if its own name is hidden.
    const innerPath = entry.path.split('/').slice(1).join('/')
    const path = isFileSet ? entry.path : innerPath
    if (path) (isHiddenPath(innerPath) ? hiddenEntries : content).push({ ...entry, path })
  }
  return { name, isNameGenerated: isFileSet, content, hiddenEntries }
}

/** Returns `name`, with the lowest number from 2 up before its extension if `usedNames` has it. */
export function createUniqueName(name: string, usedNames: ReadonlySet<string>): string {
  const extension = /(?<=.)\.\w+$/.exec(name)?.[0] ?? ''
  const stem = name.slice(0, name.length - extension.length)
  let candidate = name
  for (let number = 2; usedNames.has(candidate); number++) candidate = `${stem} (${number})${extension}`
  return candidate
}

async function readEntryTree(entry: FileSystemEntry): Promise<SelectedEntry[]> {
  const path = entry.fullPath.slice(1)
  if (isFileEntry(entry)) return [{ path, file: await new Promise<File>(entry.file.bind(entry)) }]
  const reader = (entry as FileSystemDirectoryEntry).createReader()
  const entryLists: SelectedEntry[][] = [[{ path }]]
  // `readEntries` returns a directory in batches, and then an empty one.
  for (;;) {
    const batch = await new Promise<FileSystemEntry[]>(reader.readEntries.bind(reader))
    if (batch.length === 0) return entryLists.flat()
    entryLists.push(...(await Promise.all(batch.map(readEntryTree))))
  }
}

function isFileEntry(entry: FileSystemEntry): entry is FileSystemFileEntry {
  return entry.isFile
}
