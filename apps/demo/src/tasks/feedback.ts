import { describeError } from './describe-error.ts'
import { Task, type TaskBody } from './task.ts'

export interface NoticeAction {
  readonly label: string
  readonly run: () => Promise<unknown>
}

export interface Prompt<Choice extends string = string> {
  readonly title: string
  readonly message: string
  readonly listItems?: string[]
  /** Button labels. The page adds Cancel. */
  readonly choices: Choice[]
}

/** The running tasks, notices and prompts that the page shows above its content. */
export class Feedback {
  readonly tasks = new Set<Task>()
  /** Keyed by message. */
  readonly notices = new Map<string, NoticeAction | undefined>()
  /** The page shows the first. */
  readonly prompts: (Prompt & { resolve(choice: string | undefined): void })[] = []
  /** Schedules a render. */
  readonly onChange: () => void

  constructor(onChange: () => void) {
    this.onChange = onChange
  }

  showNotice(message: string, action?: NoticeAction): void {
    this.notices.set(message, action)
    this.onChange()
  }

  dismissNotice(message: string): void {
    this.notices.delete(message)
    this.onChange()
  }

  /** Resolves to the chosen label, or to `undefined` if the prompt is cancelled. */
  async showPrompt<const Choice extends string>(prompt: Prompt<Choice>): Promise<Choice | undefined> {
    const { promise, resolve } = Promise.withResolvers<string | undefined>()
    this.prompts.push({ ...prompt, resolve })
    this.onChange()
    const label = await promise
    this.prompts.shift()
    this.onChange()
    return prompt.choices.find((choice) => choice === label)
  }

  /** Shows a notice if `action` rejects. */
  reportFailure(action: Promise<unknown>): void {
    action.then(this.onChange, (error) => this.showNotice(describeError(error)))
    this.onChange()
  }

  /** Shows the progress of `body` until it settles, and a notice if it fails. Resolves to whether it succeeded. */
  async runTask(title: string, body: TaskBody): Promise<boolean> {
    const task = new Task(title, body, this.onChange)
    this.tasks.add(task)
    this.onChange()
    await task.settled
    this.tasks.delete(task)
    if (task.state === 'failed') this.showNotice(`${title} failed. ${task.errorMessage}`)
    return task.state === 'done'
  }

  /** Starts a task unless one with the same `title` is running. */
  startUniqueTask(title: string, body: TaskBody): void {
    if (![...this.tasks].some((task) => task.title === title)) void this.runTask(title, body)
  }

  async waitForTasks(): Promise<void> {
    for (const task of this.tasks) await task.settled
  }
}
