import { html, nothing, type TemplateResult } from 'lit'
import { keyed } from 'lit/directives/keyed.js'
import { ref } from 'lit/directives/ref.js'
import type { Feedback, NoticeAction } from '../tasks/feedback.ts'
import type { Task } from '../tasks/task.ts'
import { formatProgress } from './format.ts'
import { renderIcon } from './icons.ts'

export function renderTask(task: Task, onCancel = () => task.cancel()): TemplateResult {
  return html`
    <div class="task">
      <p><strong>${task.title}</strong> <span>${formatProgress(task.meter)}</span></p>
      <progress aria-label=${task.title} .value=${task.meter.fraction}></progress>
      <button class="quiet" @click=${onCancel}>Cancel</button>
    </div>
  `
}

export function renderTray(feedback: Feedback): TemplateResult {
  return html`
    <div class="tray">
      ${[...feedback.tasks].map((task) => renderTask(task))}
      <div role="alert">${[...feedback.notices].map(([message, action]) => renderNotice(feedback, message, action))}</div>
    </div>
  `
}

export function renderPrompt({ prompts: [prompt] }: Feedback): unknown {
  if (!prompt) return nothing
  const { title, message, listItems = [], choices, resolve } = prompt
  const handleClose = ({ target }: Event) =>
    target instanceof HTMLDialogElement && resolve(target.returnValue)
  const close = ({ target }: Event) =>
    target instanceof HTMLButtonElement && target.closest('dialog')?.close(target.value)
  return keyed(
    prompt,
    html`
      <dialog aria-labelledby="prompt-title" ${ref(showModal)} @close=${handleClose}>
        <h2 id="prompt-title">${title}</h2>
        <p>${message}</p>
        ${listItems.length > 0 ? html`<ul class="prompt-items">${listItems.map((text) => html`<li><bdi>${text}</bdi></li>`)}</ul>` : nothing}
        <div class="actions">
          <button @click=${close}>Cancel</button>
          ${choices.map((choice) => html`<button class="primary" value=${choice} @click=${close}>${choice}</button>`)}
        </div>
      </dialog>
    `,
  )
}

/** `ref` calls this before the element is in the document. */
function showModal(dialog: Element | undefined): void {
  if (dialog instanceof HTMLDialogElement) queueMicrotask(() => dialog.showModal())
}

function renderNotice(feedback: Feedback, message: string, action: NoticeAction | undefined): TemplateResult {
  const runAction = ({ run }: NoticeAction) => {
    if (feedback.notices.delete(message)) feedback.reportFailure(run())
  }
  return html`
    <div class="notice">
      ${renderIcon('warning')}
      <p>${message}</p>
      ${action && html`<button class="quiet" @click=${() => runAction(action)}>${action.label}</button>`}
      <button class="quiet" @click=${() => feedback.dismissNotice(message)}>Dismiss</button>
    </div>
  `
}
