import { LameduckError } from '../common/errors.js'
import { SOURCE } from '../store/status/calls.js'
import { listJobs, listMessages } from '../store/status/lists.js'
import { printable } from '../terminal/text.js'
import { type OpenStore, withStore } from './store-connect.js'
import { decide } from './store-decide.js'
import { DEFAULT_PAGE_SIZE, HELP, readStoreRequest, type StoreRequest } from './store-flags.js'
import { jobLines, listText, messageLines, safeJson, statusText } from './store-print.js'

export async function storeCommand(args: string[]): Promise<number> {
  try {
    const request = readStoreRequest(args)
    if (request) return await withStore(request.address, (store) => answer(store, request))
    console.log(HELP)
    return 0
  } catch (error) {
    if (!(error instanceof LameduckError)) throw error
    // A URL may have been given to the wrong flag, whose error repeats its value.
    throw new LameduckError(
      error.code,
      printable(error.message).replace(/\w+:\/\/\S*@[^\s"']*|\w+:\/\/[^\s"']+/g, '***'),
    )
  }
}

async function answer(store: OpenStore, request: StoreRequest): Promise<number> {
  function print<Result>(result: Result, textOf: (result: Result) => string): number {
    console.log(request.json ? safeJson(result, 2) : textOf(result))
    return 0
  }
  if (request.action === 'status') return print(await store.status(), statusText)
  if (request.action !== 'list') return decide(store, request, request.json)
  const { subject, filter, limit = DEFAULT_PAGE_SIZE, after } = request
  return subject === 'jobs'
    ? print(await listJobs(store[SOURCE], filter, { limit, after }), (page) => listText(page, jobLines))
    : print(await listMessages(store[SOURCE], filter, { limit, after }), (page) => listText(page, messageLines))
}
