import { createLifecycle } from 'lameduck'

/** Runs a component for the length of `use`. */
export async function whileRunning(component, use) {
  const life = createLifecycle({ signals: false, logger: { info() {}, warn: console.error, error: console.error } })
  life.add(component)
  await life.start()
  try {
    return await use()
  } finally {
    await life.shutdown()
  }
}
