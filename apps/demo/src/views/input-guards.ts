const CONTROL_SELECTOR = 'button, a[href], summary, input, select, textarea'
const CLICK_TARGET_SELECTOR = 'button, a, summary, label, [type=checkbox]'

/**
 * Cancels the second click of a double click on any control, which may by then be another control, and every click
 * on one with `aria-disabled`. The page uses that attribute because `disabled` drops the keyboard focus.
 */
export function ignoreRepeatedClicks(): void {
  const findControl = (event: Event) =>
    event
      .composedPath()
      .find((target): target is Element => target instanceof Element && target.matches(CLICK_TARGET_SELECTOR))
  const handleClick = (event: MouseEvent) => {
    const control = findControl(event)
    if (!control || (event.detail < 2 && control.getAttribute('aria-disabled') !== 'true')) return
    event.preventDefault()
    event.stopPropagation()
  }
  let wasControlPressed = false
  // The second press would move the focus to whatever the first click put under the pointer.
  const handlePress = (event: MouseEvent) => {
    if (event.detail < 2) wasControlPressed = findControl(event) !== undefined
    else if (wasControlPressed) event.preventDefault()
  }
  addEventListener('click', handleClick, { capture: true })
  addEventListener('mousedown', handlePress, { capture: true })
}

/**
 * Runs `update`. If that removes the focused control, focuses the one at its position in the same row or list.
 * Failing that it focuses the enclosing section, since an unrelated control there could be a destructive one.
 */
export function preserveFocus(update: () => void): void {
  const focused = document.activeElement
  const positions: { ancestor: HTMLElement; index: number }[] = []
  for (
    let ancestor = focused?.parentElement;
    ancestor && focused !== document.body;
    ancestor = ancestor.parentElement
  ) {
    const controls: (Element | null)[] = [...ancestor.querySelectorAll(CONTROL_SELECTOR)]
    positions.push({ ancestor, index: controls.indexOf(focused) })
  }
  update()
  if (focused?.isConnected || document.activeElement !== document.body) return
  for (const { ancestor, index } of positions.filter(({ ancestor }) => ancestor.isConnected)) {
    if (ancestor.matches('section, main')) {
      ancestor.tabIndex = -1
      ancestor.focus({ preventScroll: true })
    } else if (ancestor.matches('li, ul')) {
      const controls = [...ancestor.querySelectorAll<HTMLElement>(CONTROL_SELECTOR)]
      const replacement = controls[index] ?? controls.at(-1)
      replacement?.focus({ preventScroll: true })
    }
    if (document.activeElement !== document.body) return
  }
}
