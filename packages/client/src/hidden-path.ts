/**
 * Returns whether a segment of `path` starts with a dot and is not `.well-known`. Such entries (`.env`, `.git`) often
 * hold secrets, so the command line and the demo do not publish them by default. `folder()` itself filters nothing.
 *
 * @example
 * await mesh.broadcast(folder(entries.filter(([path]) => !isHiddenPath(path))))
 */
export function isHiddenPath(path: string): boolean {
  return path.split('/').some((segment) => segment.startsWith('.') && segment !== '.well-known')
}
