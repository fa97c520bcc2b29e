import { SharedValue } from './shared-value.ts'

const BIRDS =
  'Avocet Crane Curlew Egret Finch Heron Ibis Kestrel Lark Oriole Petrel Plover Puffin Swift Tern Wren'.split(
    ' ',
  )
const GENERATED_LABEL = new RegExp(`^(${BIRDS.join('|')}) \\d\\d$`)

/** Ends the label of a mesh that serves a closed tab's store. Rosters do not count such a mesh as a person. */
export const CLOSED_TAB_SUFFIX = ' (closed tab)'

export function isGeneratedLabel(label: string): boolean {
  return GENERATED_LABEL.test(label)
}

/** Returns the label of `slot`. A new slot is named after the first, if a person has named that. */
export async function loadLabel(slot: number): Promise<string> {
  const firstLabel = slot === 1 ? undefined : await loadLabel(1)
  const newLabel = firstLabel && !isGeneratedLabel(firstLabel) ? `${firstLabel} (${slot})` : generateLabel()
  // Version 0.1 stored labels in `localStorage`.
  return openLabel(slot).update((label) => label || localStorage.getItem(getLabelKey(slot)) || newLabel)
}

export async function saveLabel(slot: number, label: string): Promise<void> {
  await openLabel(slot).update(() => label)
}

function generateLabel(): string {
  const getRandomIndex = (count: number) => Math.floor(Math.random() * count)
  return `${BIRDS[getRandomIndex(BIRDS.length)]} ${10 + getRandomIndex(90)}`
}

const getLabelKey = (slot: number) => `tabcast:label:${slot}`
const openLabel = (slot: number) => new SharedValue(getLabelKey(slot), '')
