export type PreviewKind = 'image' | 'video' | 'audio' | 'pdf' | 'text'

// Allowlists, not prefixes: the sender controls the type, and a blob URL of SVG or HTML runs scripts as this origin.
const TYPE_PATTERNS: [PreviewKind, RegExp][] = [
  ['image', /^image\/(png|jpeg|gif|webp|avif|bmp)$/],
  ['video', /^video\/(mp4|webm|ogg|quicktime)$/],
  ['audio', /^audio\/(mpeg|mp4|ogg|wav|x-wav|webm|flac)$/],
  ['pdf', /^application\/pdf$/],
  // Browsers give most source code no type, and a CSV file Excel's type where Excel is installed.
  ['text', /^$|^text\/|^application\/(json|x-javascript|javascript|xml|csv|vnd\.ms-excel$)|\+(xml|json)$/],
]

/** Returns how to preview a file of media type `type`. Markup is previewed as text. */
export function getPreviewKind(type: string): PreviewKind | undefined {
  return TYPE_PATTERNS.find(([, pattern]) => pattern.test(type))?.[0]
}
