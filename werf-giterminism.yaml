giterminismConfigVersion: 1
config:
  goTemplateRendering:
    allowEnvVariables: [MODULES_MODULE_TAG, BASE]
