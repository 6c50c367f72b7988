import { isMain, type Rule } from './rule.js'

export const ignoredSetting: Rule = {
  id: 'ignored-setting',
  summary: 'A shutdown setting is in a place where nothing reads it',
  judge(container, workload) {
    const ofPlatform = isMain(container, workload) ? workload.misplaced : []
    return [...ofPlatform, ...(container.app?.misplaced ?? [])].map((setting) => ({
      at: setting.at,
      // An app's own code could read any key.
      proven: ofPlatform.includes(setting),
      message: `${setting.key} has no effect here, so the default applies instead.`,
      fix: `Move it to ${setting.belongs}.`,
    }))
  },
}
