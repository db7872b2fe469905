<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3">
    <info name="Description" value="Two GPUs and two NICs behind one switch; then a GPU that may use two NICs, of which one is the next GPU's own"/>
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[10-16]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[11-16]" pci_busid="0000:10:00.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[12-16]" pci_busid="0000:11:00.0">
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[13-13]" pci_busid="0000:12:00.0">
              <object type="PCIDev" pci_busid="0000:13:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            </object>
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[14-14]" pci_busid="0000:12:01.0">
              <object type="PCIDev" pci_busid="0000:14:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            </object>
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[15-15]" pci_busid="0000:12:02.0">
              <object type="PCIDev" pci_busid="0000:15:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
                <object type="OSDev" name="mlx5_0" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[16-16]" pci_busid="0000:12:03.0">
              <object type="PCIDev" pci_busid="0000:16:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
                <object type="OSDev" name="mlx5_1" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[80-86]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[81-81]" pci_busid="0000:80:00.0">
          <object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
        </object>
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[82-85]" pci_busid="0000:80:01.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[83-85]" pci_busid="0000:82:00.0">
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[84-84]" pci_busid="0000:83:00.0">
              <object type="PCIDev" pci_busid="0000:84:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            </object>
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[85-85]" pci_busid="0000:83:01.0">
              <object type="PCIDev" pci_busid="0000:85:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
                <object type="OSDev" name="mlx5_2" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[86-86]" pci_busid="0000:80:02.0">
          <object type="PCIDev" pci_busid="0000:86:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
            <object type="OSDev" name="mlx5_3" osdev_type="3"/>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
