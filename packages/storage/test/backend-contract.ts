/**
 * The contract of `StorageBackend`. Each case receives an empty backend and returns its observations, so
 * that the same cases run under Vitest and in a page.
 */
const toMutations = (values) =>
  new Map(
    Object.entries(values).map(([key, text]) => [
      key,
      text === null ? undefined : new TextEncoder().encode(text),
    ]),
  )
const decodeText = (bytes) => (bytes ? new TextDecoder().decode(bytes) : null)

const writeBatch = (backend, entries, packs = {}, durable = false) =>
  backend.transact(() => ({ entries: toMutations(entries), packs: toMutations(packs), durable }))

const readPacks = async (backend, keys) => (await backend.readPacks(keys)).map(decodeText)

async function readExternalChanges(backend) {
  const observed = {}
  await backend.transact((changes) => {
    for (const [key, value] of changes) observed[key] = decodeText(value)
    return {}
  })
  return observed
}

export const BACKEND_CONTRACT = {
  'starts empty': {
    run: async (backend) => [await readExternalChanges(backend), await readPacks(backend, ['a'])],
    expected: [{}, [null]],
  },

  'keeps entries and packs in separate tables that persist after reopening': {
    async run(backend, reopen) {
      await writeBatch(backend, { a: 'entry', 'line\nbreak/é': '' }, { a: 'pack' })
      await writeBatch(backend, { b: 'durable' }, { b: 'second' }, true)
      const reopened = await reopen()
      return [await readExternalChanges(reopened), await readPacks(reopened, ['b', 'none', 'a'])]
    },
    expected: [{ a: 'entry', 'line\nbreak/é': '', b: 'durable' }, ['second', null, 'pack']],
  },

  'replaces and deletes keys, including missing ones': {
    async run(backend, reopen) {
      await writeBatch(backend, { a: 'old', b: 'deleted' }, { p: 'deleted' })
      await writeBatch(backend, { a: 'new', b: null, none: null }, { p: null, none: null })
      const reopened = await reopen()
      return [await readExternalChanges(reopened), await readPacks(reopened, ['p'])]
    },
    expected: [{ a: 'new' }, [null]],
  },

  'reports external changes once, and never its own': {
    async run(backend, reopen) {
      await writeBatch(backend, { a: 'first' })
      const reopened = await reopen()
      const initialEntries = await readExternalChanges(reopened)
      await writeBatch(reopened, { b: 'own' })
      return [initialEntries, await readExternalChanges(reopened)]
    },
    expected: [{ a: 'first' }, {}],
  },

  "propagates a plan's error, and stays usable": {
    async run(backend, reopen) {
      const throwError = () => {
        throw new Error('no plan')
      }
      const message = await backend.transact(throwError).catch((error) => error.message)
      await writeBatch(backend, { a: 'after' })
      return [message, await readExternalChanges(await reopen())]
    },
    expected: ['no plan', { a: 'after' }],
  },

  'keeps many packs, and a large one': {
    async run(backend, reopen) {
      const packs = Object.fromEntries(
        Array.from({ length: 100 }, (_, index) => [`p${index}`, `${index} `.repeat(index + 1)]),
      )
      packs.large = 'large '.repeat(500_000)
      await writeBatch(backend, {}, packs)
      const contents = await readPacks(await reopen(), Object.keys(packs))
      return Object.values(packs).filter((text, index) => text === contents[index]).length
    },
    expected: 101,
  },

  'keeps the last of many changes': {
    async run(backend, reopen) {
      await writeBatch(backend, { old: 'kept' }, { old: 'kept' })
      for (let count = 1; count <= 300; count++) await writeBatch(backend, { count: `${count}`.padEnd(5000) })
      const reopened = await reopen()
      const { old, count } = await readExternalChanges(reopened)
      return [old, count.trim(), await readPacks(reopened, ['old'])]
    },
    expected: ['kept', '300', ['kept']],
  },
}

/** For a backend that several tabs can open. Each case receives two connections. */
export const SHARED_BACKEND_CONTRACT = {
  "reports another tab's changes": {
    async run(first, second) {
      await writeBatch(first, { a: 'old', b: 'deleted' })
      await readExternalChanges(second)
      await writeBatch(first, { a: 'new', b: null }, { p: 'pack' })
      return [await readExternalChanges(second), await readPacks(second, ['p'])]
    },
    expected: [{ a: 'new', b: null }, ['pack']],
  },

  'resynchronizes a tab that is behind the journal': {
    async run(first, second) {
      await writeBatch(first, { deleted: 'soon' })
      await readExternalChanges(second)
      await writeBatch(first, { deleted: null })
      for (let count = 1; count <= 300; count++) await writeBatch(first, { count: `${count}` })
      return readExternalChanges(second)
    },
    expected: { deleted: null, count: '300' },
  },

  'loses no update when two tabs increment a counter concurrently': {
    async run(first, second) {
      const incrementCounter = async (backend) => {
        let count = 0
        for (let iteration = 0; iteration < 25; iteration++) {
          await backend.transact((changes) => {
            count = Number(decodeText(changes.get('count')) ?? count) + 1
            return { entries: toMutations({ count: `${count}` }) }
          })
        }
        return count
      }
      return Math.max(...(await Promise.all([incrementCounter(first), incrementCounter(second)])))
    },
    expected: 50,
  },
}

export async function runContractCase(name, openBackend) {
  const backends = [await openBackend()]
  const reopen = async () => {
    await backends.pop().close()
    backends.push(await openBackend())
    return backends[0]
  }
  if (name in SHARED_BACKEND_CONTRACT) backends.push(await openBackend())
  try {
    return await (BACKEND_CONTRACT[name]?.run(backends[0], reopen) ??
      SHARED_BACKEND_CONTRACT[name].run(...backends))
  } finally {
    await Promise.all(backends.map((backend) => backend.close()))
  }
}
